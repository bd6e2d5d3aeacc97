"""List the models, or print one model's facts: purpose, inputs, data, performance and limits."""

from argparse import ArgumentParser, Namespace
from textwrap import fill


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model's id, or a package's folder")
    parser.add_argument("--config", metavar="FILE", help="a site file, whose own models are listed too")
    parser.add_argument("--json", action="store_true", help="print the manifest, or a list of them")


def run(arguments: Namespace) -> int:
    import msgspec

    from heartcard.pages.model_facts import EVIDENCE, headline_auc, label
    from heartcard.settings import load_setup
    from models_onnx.package import load_package, shipped_ids

    assessor = load_setup(arguments.config).assessor
    in_use = {model.manifest.id: model for asked in assessor.questions.values() for model in asked.models}
    names = [arguments.model] if arguments.model else dict.fromkeys([*in_use, *shipped_ids()])
    manifests = [(in_use.get(name) or load_package(name, assessor.catalog)).manifest for name in names]
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode(manifests[0] if arguments.model else manifests)).decode())
        return 0
    for manifest in manifests:
        print(f"{manifest.id}: {manifest.title}, version {manifest.version}. {EVIDENCE[manifest.evidence]}.")
        if not arguments.model:
            print(_wrapped(manifest.purpose), _wrapped(f"AUC: {headline_auc(manifest)}"), sep="\n", end="\n\n")
    if not arguments.model:
        print("`heartcard models MODEL` prints one model's facts.")
        return 0
    for part in label(manifests[0], assessor.catalog):
        print(f"\n{part.heading}")
        if part.note:
            print(_wrapped(part.note))
        for term, *said in [part.columns, *part.rows] if part.columns else part.rows:
            sentences = (text if text.endswith(".") or len(said) == 1 else f"{text}." for text in said)
            print(_wrapped(f"{term}: {' | '.join(said) if part.columns else ' '.join(sentences)}"))
    return 0


def _wrapped(text: str) -> str:
    return fill(text, 110, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False)
