"""Relapse after ablation for atrial fibrillation."""
