"""Each interface spells a message's options in its own way."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenmill.errors import UsageError, flatten, revive
from tokenmill.jobs.flags import as_flag
from tokenmill.wording import as_argument, as_json, option, spell


@pytest.mark.parametrize(
    ("mark", "flag", "argument", "json"),
    [
        (option("max_rejects"), "--max-rejects", "max_rejects", '"max_rejects"'),
        (option("text_field", "body"), "--text-field body", "text_field='body'", '"text_field": "body"'),
        (option("overwrite", True), "--overwrite", "overwrite=True", '"overwrite": true'),
        (option("add_special", False), "--no-add-special", "add_special=False", '"add_special": false'),
        (option("template_vars"), "--template-var", "template_vars", '"template_vars"'),
        (option("overrides", {"a.b": "c"}), "--set a.b=c", "overrides={'a.b': 'c'}", '"overrides": {"a.b": "c"}'),
    ],
)
def test_spellings(mark, flag, argument, json):
    spelled = [spell(f"Use {mark}.", spelling) for spelling in (as_flag, as_argument, as_json)]
    assert spelled == [f"Use {flag}.", f"Use {argument}.", f"Use {json}."]


@given(st.text('\ufdd0\ufdd1[]",a -'))
def test_a_users_text_stays_as_it_is(text):
    message = f'No field "{text}" or "--out". Use {option("text_field", text)}.'
    assert spell(message, as_flag) == f'No field "{text}" or "--out". Use --text-field {text}.'


def test_an_error_keeps_its_fields_between_processes():
    error = UsageError(f"{option('overlap')} needs {option('overlong', 'split')}.")
    for copy in (revive(*flatten(error)), pickle.loads(pickle.dumps(error))):
        assert (str(copy), copy.fields) == ("overlap needs overlong='split'.", ["overlap", "overlong"])
