"""The tutorials, run as they are printed."""

import os
from pathlib import Path

import pytest
from pages import Step, check, follow, on_free_ports, steps
from processes import ROOT, program, server

TUTORIALS = ROOT / "docs/tutorial"


@pytest.mark.parametrize(
    ("page", "needs"), [("first-objects.md", []), ("use-etcd.md", ["etcd", "curl"]), ("first-move.md", [])]
)
def test_a_tutorial_does_what_it_shows(
    page: str, needs: list[str], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "stowage").symlink_to(server())
    for name in needs:
        (programs / name).symlink_to(program(name, f"STOWAGE_TEST_{name.upper()}"))
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    # The later tutorials use the files that the first one has left.
    for name in dict.fromkeys(["first-objects.md", page]):
        text, default_address = on_free_ports((TUTORIALS / name).read_text())
        monkeypatch.setenv("STOWAGE_SERVER", default_address)
        assert any(step.shown for step in steps(text))
        follow(steps(text), tmp_path, default_address)


def test_output_that_differs_from_the_page_fails(tmp_path: Path) -> None:
    check(Step("echo 'a  b'; echo c; echo d 1", "a b\n...\nd ...\n"), "", tmp_path)
    for step in [Step("echo a", "b\n"), Step("echo a; echo b", "a\n"), Step("echo a; false", "a\n")]:
        with pytest.raises(AssertionError):
            check(step, "", tmp_path)
