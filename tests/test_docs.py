"""The documentation: its snippets run, its commands are accepted, its links lead somewhere, and its figures draw."""

import importlib
import re
import runpy
import shlex
import shutil
from pathlib import Path

import papermill.cli
import pytest
from manual import PAGES, command_lines, snippets, text
from support import ROOT, python

from igneum_lab.commands import bench_command, commands, lab_command


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    python("-c", "\n".join(snippets(page)), cwd=tmp_path)


@pytest.fixture
def accept(tmp_path, monkeypatch):
    """Read a command line as its program would, and stop before the work, which may take hours."""

    def read_parameters(input_path, parameters, **_):
        name = Path(input_path).stem
        assert set(parameters) <= set(papermill.inspect_notebook(ROOT / "notebooks" / f"{name}.ipynb"))
        importlib.import_module(f"igneum_lab.experiments.{name}").Parameters.read(parameters)

    def read(line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "papermill":
            papermill.cli.papermill.main(arguments, standalone_mode=False)
        else:
            (lab_command if program == "igneum-lab" else bench_command).main(arguments)

    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "notebooks" / "sweep.ipynb", tmp_path)
    Path("designs.py").write_text("import igneum_lab as ig\nmine = ig.load_design('igneum-tempered')")
    monkeypatch.setattr(papermill.cli, "execute_notebook", read_parameters)
    monkeypatch.setattr(commands, "run", lambda parser, argv: parser.parse_args(argv))
    return read


@pytest.mark.parametrize("line", sorted({line.strip() for page in PAGES for line in command_lines(page)}))
def test_the_commands_are_accepted(accept, line):
    accept(line)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("papermill sweep.ipynb out.ipynb -p wide_frac 101", ValueError),
        ("papermill census.ipynb out.ipynb -p vary iterations=4", AssertionError),
        ("igneum-lab export-kit kit --desing igneum", SystemExit),
        ("igneum-bench --soak soon", SystemExit),
    ],
)
def test_a_wrong_command_is_not(accept, line, error):
    with pytest.raises(error):
        accept(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", text(page))):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_figure_comes_from_the_published_runs():
    drawn = dict(runpy.run_path(ROOT / "docs" / "figures.py")["figures"]())
    assert set(drawn) == {path.stem for path in (ROOT / "docs" / "figures").glob("*.png")}
    assert all(figure.axes[0].has_data() for figure in drawn.values())
