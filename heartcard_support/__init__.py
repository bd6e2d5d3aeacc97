"""What every package needs: errors, reading TOML, and writing output safely."""
