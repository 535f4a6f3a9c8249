"""A template can neither leave the sandbox nor stall a worker."""

from datetime import datetime
from typing import Any

import pytest

from tokenmill.errors import InputError, LimitError, UsageError
from tokenmill_worker.tokenizer.chat import sandbox
from tokenmill_worker.tokenizer.chat.sandbox import Template


def render(source: str, **variables: Any) -> str:
    template = Template(source, variables, datetime(2025, 3, 4))
    return template.render([{"role": "user", "items": 1}], None, prompt=False)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("  {% if true %}\na\n  {% endif %}\nb\n", "a\nb"),
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ ['é'] | tojson(ensure_ascii=true, indent=1) }}", '[\n "\\u00e9"\n]'),
        ("{% for i in range(9) %}{% if i == 2 %}{% break %}{% endif %}{{ loop.revindex }}{% endfor %}", "98"),
        ("a{% generation %}b{% endgeneration %}c", "abc"),
        ("{{ strftime_now('%d %b %Y') }}", "04 Mar 2025"),
        ("{{ messages[0].role }} {{ messages[0].name is defined }} {{ messages[0].items() | length }}", "user False 2"),
        ("{{ tools }} {{ documents }} {{ dict(a=1) }}", "None None {'a': 1}"),
        ("{{ '%03d' % 7 }} {{ '{:>3}'.format(7) }} {{ '-' * 3 }} {{ 'a\nb' | indent(2) }}", "007   7 --- a\n  b"),
    ],
)
def test_jinja_is_set_up_as_in_transformers(source: str, text: str) -> None:
    assert render(source) == text


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ messages[0].__class__.__name__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ '{0.__class__.__name__}'.format(messages) }}",
        "{{ '{a.__class__.__name__}'.format_map({'a': 1}) }}",
        "{% for m in messages %}{{ loop._iterable[0] }}{% endfor %}",
        "{{ messages.append(1) }}",
        "{{ messages[0].update(a=1) }}",
        "{{ namespace(__html__=raise_exception) }}",
        "{% include 'other.jinja' %}",
    ],
)
def test_the_sandbox_holds(source: str) -> None:
    with pytest.raises(InputError, match="the chat template fails on this chat"):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% macro f(s) %}{{ f(s ~ s) }}{% endmacro %}{{ f('a') }}",
        "{% set ns = namespace(s='a') %}{% for _ in range(60) %}{% set ns.s = ns.s + ns.s %}{% endfor %}",
        "{% set s = 'a' * 999999 %}{% for _ in range(9999) %}{{ s }}{% endfor %}",
        "{{ 'a' * 10 ** 11 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' | center(10 ** 11) }}",
        "{{ 'a'.ljust(10 ** 11) }}",
        "{{ '%99999999999d' % 1 }}",
        "{{ '{:>99999999999}'.format(1) }}",
        "{% set s = 'a' * 999999 %}{{ s | replace('a', s) }}",
        "{% set s = 'a' * 999999 %}{{ s.join(s) }}",
    ],
)
def test_a_runaway_template_is_stopped(source: str) -> None:
    with pytest.raises(LimitError, match="the limit of"):
        render(source)


def test_slow_steps_meet_the_clock(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sandbox, "SECONDS_PER_STEP", 1e-7)
    with pytest.raises(UsageError, match="took more than the limit"):
        render("{% for _ in range(9999) %}{% if range(9999) | sum %}{% endif %}{% endfor %}")


def test_the_budget_grows_with_the_chat_and_starts_anew() -> None:
    template = Template("{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}.", {}, datetime.min)
    with pytest.raises(LimitError):
        template.render([{}] * 400, None, prompt=False)
    assert template.render([{}] * 400, None, prompt=False, size=4000) == "."


def test_a_template_may_refuse_a_chat() -> None:
    with pytest.raises(InputError, match=r"^the chat template refuses this chat: No system role$"):
        render("{{ raise_exception('No system role') }}")


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("a\n{% if %}", UsageError, "The chat template, line 2: "),
        ("{{ 1 | nothing }}", UsageError, "No filter named 'nothing'"),
        ("{{ " + "(" * 5000 + " }}", LimitError, "nested too deeply"),
        ("a" * 1_000_001, LimitError, "longer than the limit"),
    ],
    ids=["syntax", "filter", "depth", "size"],
)
def test_a_broken_template(source: str, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        render(source)
