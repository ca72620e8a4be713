"""Each catalogue is whole, up to date, and compiled. `python tests/catalogue.py` updates it."""

import re
from gettext import GNUTranslations
from io import BytesIO

import pytest

pytestmark = pytest.mark.slow
PLACEHOLDER = re.compile(r"\{\{|\{[^{}]*\}|%(?:\(\w+\))?[\d.]*[a-z]|--[a-z-]+")


@pytest.fixture(scope="module")
def tool():
    return pytest.importorskip("catalogue", exc_type=ImportError)  # it needs Babel


def pairs(catalogue):
    for message in [one for one in catalogue if one.id]:
        is_plural = message.pluralizable
        yield (message.id[1], message.string[0]) if is_plural else (message.id, message.string)


def faults(catalogue, template):
    wanted, held = ({one.id for one in some if one.id} for some in (template, catalogue))
    yield from (("untranslated", words) for words in wanted - held)
    yield from (("stale", words) for words in held - wanted)
    yield from (("fuzzy", one.id) for one in catalogue if one.id and one.fuzzy)
    for english, other in pairs(catalogue):
        if not other:
            yield "untranslated", english
        elif set(PLACEHOLDER.findall(english)) != set(PLACEHOLDER.findall(other)):
            yield "other placeholders or flags", english


def test_every_message_is_translated_and_none_is_stale(tool):
    for path in tool.CATALOGUES:
        assert list(faults(tool.read(path), tool.template())) == []


def test_each_kind_of_fault_is_seen(tool):
    catalogue, template = tool.read(tool.CATALOGUES[0]), tool.template()
    catalogue.add("Gone.", "没了。")
    catalogue["Rerun: {command}"].string = "重新运行：{line}"
    catalogue["accepted"].flags.add("fuzzy")
    template.add("New.")
    kinds = ["untranslated", "stale", "fuzzy", "other placeholders or flags"]
    assert [kind for kind, _ in faults(catalogue, template)] == kinds


def test_the_compiled_file_is_the_catalogues(tool):
    for path in tool.CATALOGUES:
        files = tool.compiled(tool.read(path)), path.with_suffix(".mo").read_bytes()
        fresh, shipped = ({**GNUTranslations(BytesIO(one))._catalog, "": ""} for one in files)
        assert fresh == shipped


def test_chinese_fits_in_code_page_936(tool):
    words = "".join(chinese for _, chinese in pairs(tool.read(tool.CATALOGUES[0])))
    assert words.encode("gbk", "replace").decode("gbk") == words
