import re
from pathlib import Path

import pytest

from experiments.harness import flags
from experiments.mrlns.settings import BINARY as MRLNS
from experiments.nested_vae.settings import BINARY as NESTED_VAE

ROOT = Path(__file__).parents[1]
TEXT = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
SNIPPETS = re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
COMMANDS = re.findall(r"^((?:mrlns|nested-vae) --experiment.*)", TEXT.replace("\\\n", ""), re.MULTILINE)


@pytest.mark.parametrize("index", range(len(SNIPPETS)))
def test_the_assertions_of_each_python_snippet_hold(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in SNIPPETS[index]
    exec(SNIPPETS[index], {})


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_valid_flags(command):
    name, *arguments = command.split()
    binary = {"mrlns": MRLNS, "nested-vae": NESTED_VAE}[name]
    assert (
        f"--experiment={flags.resolve(binary, flags.parse(binary, arguments).given).experiment}" in arguments
    )
