"""Packs that hold a design as data."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from odd_design import ODD, WIDE, WIDE_DATASET, WIDE_PROGRAM
from random_designs import random_design, random_program
from support import CLOSED, FIXTURES, SMALL, tiered

import igneum_lab as ig
from igneum_lab import words
from igneum_lab.packs.fields import PackError
from igneum_lab.packs.format import JobWarp, Pack, standard_vectors

FIXTURE = FIXTURES / "igneum-program-pack-3"
FIXTURE_4 = FIXTURES / "igneum-program-pack-4"
TINY = {"log2_words": 8, "cache_log2_words": 10, "item_rounds": 2}


@pytest.fixture
def pack(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "pack"))


def write_json(folder, pack):
    for name, text in pack.json_files().items():
        (folder / name).write_text(text, encoding="utf-8")


def round_trip(folder, program, dataset):
    written = Pack(program, dataset, standard_vectors(program, dataset, ig.Reference(dataset)), "test")
    write_json(folder, written)
    loaded = ig.load_pack(folder)
    if dataset.closed_form and loaded.format != "igneum-program-pack-4":  # these hold no sizes that the hash ignores
        unused = {name: getattr(loaded.dataset, name) for name in ("cache_log2_words", "item_rounds")}
        dataset = replace(dataset, **unused)
        assert standard_vectors(loaded.program, loaded.dataset, ig.Reference(loaded.dataset)) == written.vectors
    assert (loaded.program, loaded.vectors, loaded.dataset) == (program, written.vectors, dataset)
    assert (loaded.program.design.name, loaded.program.design.digest) == (program.design.name, program.design.digest)
    return loaded


def test_the_fixture_opens_and_its_jobs_are_the_hashes_of_shares():
    loaded = ig.load_pack(FIXTURE)
    assert (loaded.program, loaded.dataset, loaded.program.design.name) == (ODD.program(), ODD.dataset(), ODD.name)
    for (header, nonce), hashes in loaded.vectors.jobs.items():
        assert int.from_bytes(ig.Job(ODD.program(), ODD.dataset(), header).hash(nonce + 31)) == hashes[31]
    with pytest.raises(ValueError, match="stayed where the design was made"):
        loaded.program.design.program("another seed")


@settings(max_examples=6)
@given(st.integers(0, 10**6))
@example(224)  # a closed form, in a design with its own cache size and rounds
def test_any_design_makes_the_round_trip(tmp_path_factory, number):
    _, design = random_design(number)
    round_trip(tmp_path_factory.mktemp("pack"), random_program(design, number, iterations=1), design.dataset())


def test_a_built_in_generator_comes_back(tmp_path):
    design = ig.load_design("igneum-tempered").replace(iterations=1, gap=1, **TINY)
    loaded = round_trip(tmp_path, design.program(), design.dataset())
    assert (loaded.format, loaded.program.design.program("b")) == ("igneum-program-pack-3", design.program("b"))


@pytest.mark.parametrize(
    ("design", "dataset", "version"),
    [
        (ig.IGNEUM.replace(name="chain", generator=ig.chained, gap=1), SMALL, 2),
        (ig.IGNEUM.replace(name="weighted", weights={"xor": 60, "load": 40}), SMALL, 2),
        (ig.IGNEUM, replace(CLOSED, design=ODD), 2),
        (ig.IGNEUM, ODD.dataset(), 3),
        (ODD, SMALL, 3),
        (ig.IGNEUM, replace(SMALL, day=b"\xff"), 4),
        (ig.IGNEUM, WIDE_DATASET, 4),
        (WIDE, SMALL, 4),
        (ig.IGNEUM.replace(ops={"least": lambda d, a, b, imm: words.minimum(a, b)}), CLOSED, 4),
        (ig.IGNEUM, replace(SMALL, design=ig.IGNEUM.replace(item=lambda index, key, *_: [index * key[0]])), 4),
    ],
)
def test_the_format_follows_the_hash(tmp_path, design, dataset, version):
    assert round_trip(tmp_path, design.program(), dataset).format == f"igneum-program-pack-{version}"


def test_the_descriptions_point_to_the_graphs_that_differ_from_igneums():
    described = json.loads(ig.load_pack(FIXTURE).json_files()["program.json"])
    texts = described["output"], described["dataset"]["mixer"]["round"], *described["op_semantics"].values()
    pointers = ["design.finish", "item_mix", "design.line_fold", "design.ops.andn"]
    assert [text.removeprefix("see the graph ") for text in texts if text.startswith("see")] == pointers


def test_the_released_design_keeps_its_digest():
    assert ig.load_pack(FIXTURE).program.design.digest == "0xac7fee7c049fa10e"


def test_format_4_opens_whole_with_none_of_the_users_python():
    loaded = ig.load_pack(FIXTURE_4)
    assert (loaded.format, loaded.program, loaded.dataset) == ("igneum-program-pack-4", WIDE_PROGRAM, WIDE_DATASET)
    assert loaded.vectors == standard_vectors(loaded.program, loaded.dataset, ig.Reference(loaded.dataset))
    with pytest.raises(ValueError, match="stayed where the design was made"):
        loaded.program.design.dataset("another day")


@pytest.mark.parametrize("name", tiered(["etchash", "kawpow", "fishhash"], ["etchash", "fishhash"], pytest.mark.slow))
def test_a_deployed_design_comes_back_with_its_schedule(tmp_path, name):
    design = ig.load_design(name)
    job = design.job(12_000_000, bytes(design.header_bytes))
    vectors = replace(ig.load_pack(FIXTURE_4).vectors, jobs={JobWarp(job.header, 0): [0] * 32})  # no cache is filled
    write_json(tmp_path, Pack(job.program, job.dataset, vectors, "test"))
    loaded = ig.load_pack(tmp_path)
    assert (loaded.program, loaded.dataset, loaded.program.design) == (job.program, job.dataset, design)
    assert loaded.program.design.job(7, job.header) == design.job(7, job.header)


def node(graph, kind):
    return next(node for node in graph["nodes"] if node[0] == kind)


@pytest.mark.parametrize(
    ("find", "key", "value", "said"),
    [
        (lambda d: node(d["ops"]["page"], "read"), 1, 24, "must be a power of two"),
        (lambda d: node(d["ops"]["page"], "result"), 1, 4, "from 0 to 3"),
        (lambda d: node(d["ops"]["page"], "result"), 2, 0, "gives no list"),
        (lambda d: node(d["ops"]["table"], "mod"), 2, 0, "divides by something other than a constant"),
        (lambda d: node(d["ops"]["long_product"], "mul64"), 1, 0, "mixes words and longs"),
        (lambda d: node(d["start"], "call"), 1, 5, "from 0 to 0"),
        (lambda d: node(d["start"]["bodies"][0], "constant"), 1, 2**31, "runs more than the limit"),
        (lambda d: d, "lanes", 8, "design.checksum does not match"),
        (lambda d: d, "day_key", "igneum_lab.designs.loading:load_design", "design.checksum does not match"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_damaged_node_of_format_4_is_named(tmp_path, find, key, value, said):
    described = json.loads((FIXTURE_4 / "program.json").read_text())
    find(described["design"])[key] = value
    (tmp_path / "program.json").write_text(json.dumps(described))
    shutil.copy(FIXTURE_4 / "vectors.json", tmp_path)
    with pytest.raises(PackError, match=rf"program\.json: .*{said}"):
        ig.load_pack(tmp_path)


@pytest.mark.slow
def test_format_4_builds_its_cache_in_c_and_mines(gpu_backend, sandbox, tmp_path):
    folder = ig.export_pack(WIDE_PROGRAM, WIDE_DATASET, tmp_path / "pack", sandbox)
    table = ig.check_pack(folder, sandbox)
    assert (table.query("passed != True")["detail"].tolist(), table["case"].iloc[-1][:5]) == ([], "mine.")
    header = folder / "memhard.h"
    header.write_text(header.read_text().replace("pass < 1u", "pass < 2u"))
    assert ig.check_pack(folder, sandbox)["detail"][1].startswith("cache word 0 is")


def first(kind):
    return lambda d: next(node for node in d["ops"]["andn"]["nodes"] if node[0] == kind)


@pytest.mark.parametrize(
    ("find", "key", "value", "said"),
    [
        (first("add"), 0, "__import__", r"andn.nodes\[\d+\]\[0\] must be 'input' or"),
        (first("add"), 1, 999, r"andn.nodes\[\d+\]\[1\] must be a whole number"),
        (first("add"), 0, "select", "must be a list of 4 values"),
        (first("add"), 0, "sub", "andn.digest is not that of the graph"),
        (first("shr"), 2, 0, "shifts by a count that may pass 31"),
        (first("input"), 1, "d); exit(", "must be 'd' or 'a'"),
        (first("input"), 2, 3, "must be null"),
        (first("constant"), 1, 2**32, "must be a whole number"),
        (lambda d: d["start"], "nodes", [["constant", 1]] * 70_000, "start.nodes must be a list of 1 to 65,536"),
        (lambda d: d["finish"], "outputs", [-1, 0], r"finish.outputs\[0\] must be"),
        (lambda d: d, "registers", 8, "design is wrong: start"),
        (lambda d: d, "registers", 12, "registers must be 8, 16 or 32"),
        (lambda d: d, "iterations", 4, "design.checksum does not match"),
        (lambda d: d, "digest", "0x1", "design.checksum does not match"),
        (lambda d: d, "levers", {"a b": 1}, "a lever's name"),
        (lambda d: d, "has_rule", "no", "must be true or false"),
        (lambda d: d, "ops", [], "design.ops must be an object"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_damaged_design_is_named(pack, find, key, value, said):
    described = json.loads((pack / "program.json").read_text())
    find(described["design"])[key] = value
    (pack / "program.json").write_text(json.dumps(described))
    with pytest.raises(ValueError, match=rf"program\.json: .*{said}"):
        ig.load_pack(pack)


def places(value):
    """Each container in a JSON value, with each of its keys. Long lists give only their ends."""
    for key in value if isinstance(value, dict) else sorted({0, len(value) - 1}) if value else ():
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([None, True, -1, 0, 3, 2**70, 1.5, "", "r", [], [[]], [0, 0], {"a": {}}]))
@pytest.mark.parametrize(("fixture", "program"), [(FIXTURE, ODD.program()), (FIXTURE_4, WIDE_PROGRAM)], ids="34")
def test_any_damage_to_a_design_is_harmless_or_a_pack_error(tmp_path, fixture, program, where, value):
    pack, described = tmp_path, json.loads((fixture / "program.json").read_text())
    shutil.copy(fixture / "vectors.json", pack)
    found = list(places(described["design"]))
    container, key = found[where % len(found)]
    container[key] = value
    (pack / "program.json").write_text(json.dumps(described))
    with suppress(PackError):
        assert ig.load_pack(pack).program == program


def test_keys_in_any_order_and_whole_numbers_with_a_point(pack):
    described = json.loads((pack / "program.json").read_text(), parse_int=float)
    (pack / "program.json").write_text(json.dumps(described, sort_keys=True))
    assert ig.load_pack(pack) == ig.load_pack(FIXTURE)


def test_export_and_check_on_every_backend(sandbox, tmp_path):
    folder = ig.export_pack(ODD.program(), ODD.dataset(), tmp_path / "pack", sandbox)
    assert ig.load_pack(folder).vectors == ig.load_pack(FIXTURE).vectors
    table = ig.check_pack(FIXTURE if sandbox.name == "cpu" else folder, sandbox)
    assert table.query("passed == False")["detail"].tolist() == []
    assert "96 whole hashes under headers" in table["detail"][0]
    assert sandbox.name == "cpu" or "96 of 96 under headers" in table["detail"].iloc[-2]


def test_a_kernel_that_drops_the_high_half_fails(gpu_backend, sandbox, pack):
    path = pack / {"cuda": "kernel.cu", "opencl": "kernel.cl"}[gpu_backend]
    path.write_text(path.read_text(encoding="utf-8").replace("job[8]", "0u"), encoding="utf-8")
    last = ig.check_pack(pack, sandbox)["detail"].iloc[-1]
    assert last == "only 96 of 96 vectors and 32 of 96 under headers are right"


def test_a_wrong_last_word_of_a_whole_hash_is_found(sandbox, pack):
    text = (pack / "vectors.json").read_text()
    (pack / "vectors.json").write_text(re.sub(r'("0x\w{16})\w{8}"', r'\g<1>00000000"', text, count=1))
    assert "vectors.json: jobs differ" in ig.check_pack(pack, sandbox)["detail"][0]
