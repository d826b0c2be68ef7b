"""MkDocs hooks that add the pages which lie outside `docs/`, and those of the API reference.

Every link is written for GitHub, from one file of the repository to another. A link that enters or
leaves `docs/` needs another path in the site, so it is rewritten here.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
# The place in the site of each page that lies elsewhere in the repository.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "checkpoints/README.md": "models/pretrained.md",
}
PACKAGES = ("somebus_sim", "somebus_sim.models", "somebus_sim.experiments", "somebus_sim.jobs")
_EXPORTED_NAME = re.compile(r"\b(\w+) as \1\b")
_RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files, config):
    """Add the pages that lie outside `docs/`, and a page for each package."""
    pages = {page: (ROOT / source).read_text("utf-8") for source, page in OUTSIDE.items()}
    pages |= {f"api/{package}.md": _api_page(package) for package in PACKAGES}
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, page, **_):
    """Turn each link between files of the repository into one between pages of the site."""
    here = page.file.src_uri
    source = {place: path for path, place in OUTSIDE.items()}.get(here, f"docs/{here}")

    def relinked(link):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        place = OUTSIDE.get(target, target.removeprefix("docs/"))
        return posixpath.relpath(place, posixpath.dirname(here) or ".")

    return _RELATIVE_LINK.sub(relinked, markdown)


def _api_page(package):
    """List the names that the package's `__init__.pyi` exports."""
    stub = ROOT / package.rpartition(".")[2] / "__init__.pyi"
    names = sorted(_EXPORTED_NAME.findall(stub.read_text("utf-8")), key=str.lower)
    return "\n\n".join([f"# {package}", *(f"::: {package}.{name}" for name in names)])
