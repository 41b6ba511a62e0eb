"""Sphinx's settings. `make docs` builds from the repository's root, so that links work in both."""

import re
import shutil
from pathlib import Path

import gpuboost

project, release = "gpuboost", gpuboost.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/**", "examples/README.md"]
exclude_patterns = [".*", "build"]
default_role = "code"
myst_heading_anchors = 4
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, _MetadataRequester, BaseException",
    # What the engine asks of a data set, which is not for users.
    "exclude-members": "batches, bins, calendar_extremes, census, expect_fit, features, "
    "features_for_fit, grouped_by_query, needing, schema, targets",
}
autodoc_typehints = "none"  # The docstrings give the types in words.
napoleon_use_ivar = True
napoleon_use_param = False  # It would split "a, b : type" into two entries with one text.
html_theme = "furo"
html_title = "gpuboost"
html_show_copyright = False


def list_the_pages(app, name, source):
    """The side bar has the pages in the order of the README's table. One left out is a warning."""
    if name == root_doc:
        pages = re.findall(r"\]\(([\w/-]+)\.md\)", source[0].partition("\n## Manual\n")[2])
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *dict.fromkeys(pages), "```\n"])


def is_scikit_learns(app, what, name, member, skip, options):
    """Leave out the methods that scikit-learn adds to each estimator for routing metadata."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def add_the_front_page(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", list_the_pages)
    app.connect("autodoc-skip-member", is_scikit_learns)
    app.connect("build-finished", add_the_front_page)
