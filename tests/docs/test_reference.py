"""docs/reference.md says what the code offers today."""

import re

from docs import make_reference as reference


def _explains(text):
    return bool(text) and not text.startswith("Default")


def test_every_command_option_and_key_says_what_it_is_for():
    texts = {}
    for name, command in reference.commands().items():
        texts[name] = command.help
        texts |= {f"{name} {each.opts[0]}": each.help for each in reference.options(command)}
    for path, section in reference.sections():
        texts[path] = section.__doc__
        texts |= {f"{path}.{key}": field.description for key, field in section.model_fields.items()}
    assert {"run --store", "rules[].when.torch", "suites.NAME.paths"} <= texts.keys()
    assert [name for name, text in texts.items() if not _explains(text)] == []


def test_the_variables_are_those_of_the_source(pytestconfig):
    sources = (pytestconfig.rootpath / "orchestrator").rglob("*.py")
    named = {n for file in sources for n in re.findall(r'"(GPUMATRIX_\w+)"', file.read_text())}
    listed = {*reference.READ_VARIABLES, *reference.SET_VARIABLES}
    assert listed == named, "describe each variable in docs/make_reference.py"


def test_the_page_is_current():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.render()
    assert is_current, "renew it: ./dev python docs/make_reference.py"
