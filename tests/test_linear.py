"""No built-in expression is worse than linear on a hostile line.

Linear work on a megabyte takes milliseconds, and quadratic work minutes or hours. The limit lies between them and counts
CPU time, so neither a slow machine nor a busy one decides a test.
"""

import ast
import re
import time
from dataclasses import fields
from importlib import import_module
from itertools import product

import pytest
from support import ROOT, time_limit

from phaselog.library.expressions import compile_built_in
from phaselog.library.literals import required_literals
from phaselog.library.load import load
from phaselog.library.schema import Api, Prefix, Rule
from phaselog.masking import mask
from phaselog.tracking.clearing import _TIME_OF_DAY, _with_any_times
from phaselog.tracking.facts import parse_arguments

MEGABYTE = 1 << 20
CPU_SECONDS = 5
FILLERS = [" ", "a", "1", ".", "a ", "a/", "a.", "'", ":", "-"]


def assert_linear(name, attempt, heads, pieces, tail="", longest=MEGABYTE):
    """Tries lines that begin as a match does, and then go on and on without becoming one.

    A line is made longer only while the time that linear growth does not explain could still come near the limit.
    """

    def seconds(head, piece, size):
        line, began = f"{head}{piece * max(size // len(piece), 4)}\0{tail}", time.thread_time()
        attempt(line)
        return time.thread_time() - began

    def is_harmless(unexplained, size):
        return unexplained * (longest / size) ** 2 < CPU_SECONDS / 2

    with time_limit(CPU_SECONDS, f"{name} runs away on short lines", of_cpu=True):
        lines, size = sorted(set(product(heads, filter(None, pieces)))), longest >> 7
        doubtful = [line for line in lines if not is_harmless(seconds(*line, size), size)]
    for head, piece in doubtful:
        with time_limit(CPU_SECONDS, f"{name} runs away on {head!r} + {piece!r} * n + {tail!r}", of_cpu=True):
            took = 0
            for size in (longest >> 6, longest >> 4, longest >> 2, longest):
                if_linear, took = 4 * took, seconds(head, piece, size)
                if is_harmless(took - if_linear, size):
                    break


@pytest.mark.parametrize("expression", [r"\d+x", r"a.*b.*c", r"(a+)+x"])
def test_a_runaway_is_caught(expression, monkeypatch):
    monkeypatch.setitem(globals(), "CPU_SECONDS", 0.2)
    with pytest.raises(pytest.fail.Exception, match="runs away"):
        assert_linear(expression, re.compile(expression).search, [""], FILLERS)


# The pattern files

RULES = [entry for entry in load().entries.values() if isinstance(entry, Rule)]
KEYS = ("match", "captures", "explains", "picked", "frames")


def expressions_of(rule):
    if isinstance(rule, Api):
        return [rule.expression("big")]
    values = [getattr(rule, key, "") for key in KEYS]
    return [each for value in values for each in ([value] if isinstance(value, str) else value) if each]


def example_of(rule):
    replies = (list(each["replies"].values()) for each in rule.examples if isinstance(each, dict) and "replies" in each)
    return (rule.example_lines or [max(next(replies), key=len)])[0]


@pytest.mark.parametrize("file", sorted({rule.file for rule in RULES}))
@pytest.mark.slow
def test_a_pattern_files_expressions(file):
    for rule in (rule for rule in RULES if rule.file == file):
        example = example_of(rule)
        half = example[: len(example) // 2]
        for expression in expressions_of(rule):
            compiled = compile_built_in(expression)
            needles = rule.needles if expression == rule.match else required_literals(expression)
            found = compiled.search(example)
            pieces = [*needles[:3], half, example[:-1], found and found[0][:-1], *FILLERS]
            attempt = compiled.match if isinstance(rule, Prefix) else compiled.search
            name = f"{rule.name}: {expression}"
            assert_linear(name, attempt, ["", *needles[:1], half], pieces)
            # `regex` gives up at once where a required text is missing, so that must also stand behind the filler.
            assert_linear(name, attempt, [""], FILLERS, tail=f" \0{example}")


def test_no_other_key_holds_an_expression():
    for entry in load().entries.values():
        keys = {each.name for each in fields(entry)} - {*KEYS, "examples", "counterexamples"}
        assert [key for key in keys if re.search(r"\(\?[:P<=!i]|\\\\[dwS][+*{]", repr(getattr(entry, key)))] == [], (
            entry.name
        )


# The source

# Their expressions see only what the user has typed or written, or what the kernel and systemctl answer.
SEE_NO_LOG = (
    "authoring/",
    "library/literals.py",
    "library/validate.py",
    "lines/shapes.py",
    "live/inside/files.py",
    "sources/files.py",
    "sources/journal/systemctl.py",
    "sources/journal/unit.py",
    "sources/naming.py",
    "text.py",
)
# The first compiles the pattern files' expressions. The others put their own together, so they are tested whole.
TESTED_APART = ("library/expressions.py", "masking.py", "tracking/clearing.py")
METHODS = ("match", "fullmatch", "search", "findall", "finditer", "split", "sub", "subn")
SOURCES = {str(path.relative_to(ROOT / "phaselog")): path.read_text() for path in (ROOT / "phaselog").rglob("*.py")}


def expressions_in(file):
    """Each expression that a module gives to `re` or `regex`, with the name of the method that is called on it."""
    names = vars(import_module("phaselog." + file.removesuffix(".py").replace("/", ".")))
    tree = ast.parse(SOURCES[file])
    constants = {each.value: ast.unparse(each.targets[0]) for each in tree.body if isinstance(each, ast.Assign)}
    for call in (each for each in ast.walk(tree) if isinstance(each, ast.Call)):
        library, _, method = ast.unparse(call.func).partition(".")
        if library in ("re", "regex") and method in ("compile", *METHODS):
            is_constant = call in constants and method == "compile"
            compiled = names[constants[call]] if is_constant else re.compile(eval(ast.unparse(call.args[0]), names))
            used = re.findall(rf"\b{constants[call]}\.(\w+)", SOURCES[file]) if is_constant else [method]
            for each in {"search" if each not in METHODS else each for each in used} or {"search"}:
                yield compiled, each


def attempt_of(compiled, method):
    function = compiled.findall if method in ("finditer", "sub", "subn") else getattr(compiled, method)
    return function if isinstance(compiled.pattern, str) else lambda line: function(line.encode())


@pytest.mark.parametrize(
    "file",
    sorted(
        file
        for file, source in SOURCES.items()
        if re.search(r"(?m)^ *import re(gex)?$", source) and not file.startswith(SEE_NO_LOG + TESTED_APART)
    ),
)
@pytest.mark.slow
def test_the_sources_expressions(file):
    for compiled, method in expressions_in(file):
        text = compiled.pattern if isinstance(compiled.pattern, str) else compiled.pattern.decode()
        words = [*required_literals(text)[:3], *re.findall(r"(?<![\\<])\b[A-Za-z]{3,}", text)[:3]]
        signs = {*re.findall(r"[^\w\s]", text), "\x1b[", "\x1b]", "\r", "/", "A1", "/a", "0."}
        pieces = [*words, *signs, *FILLERS]
        assert_linear(f"{file}: {text}", attempt_of(compiled, method), ["", "1", '"', "/", "\x1b[", *words[:2]], pieces)


def test_masking_and_the_splitting_of_arguments():
    pieces = ["a", "key", "-", " ", "\\", "'", ",", "a://", "://a:", "a:", "@", "token=[", "token: ", "token '", "hf_"]
    pieces += ["--api-key ", "api_key=None,", "token=<", "Bearer ", "?sig", "cookie:", "1", "token (", "', '", "eyJ."]
    pieces += ["\\'"]
    assert_linear("mask", mask, ["", "key token x://", "--api-key ", "token="], pieces, longest=100_000)
    assert_linear("parse_arguments", lambda text: parse_arguments(text + ","), [""], pieces, longest=100_000)


def test_a_prefix_with_any_times_of_day():
    prefix = "Dec 31 12:00:00 gpu1 python[7]: [2026-12-31 12:00:00.123] "
    compiled = _with_any_times(prefix.encode())
    assert compiled.match(prefix.replace("12:00:00", "13:01:02").encode())
    heads = [prefix[:length] for length in range(len(prefix))]
    assert_linear("matching", attempt_of(compiled, "match"), heads, ["12:00:00 ", *FILLERS])
    heads, pieces = ["", "12:00:00."], ["12:", "12:00:00 ", "12:00:00.1", *FILLERS]
    assert_linear("finding", attempt_of(_TIME_OF_DAY, "findall"), heads, pieces)
    assert_linear("building", lambda line: _with_any_times(line.encode()), heads, pieces, longest=MEGABYTE >> 4)
