"""What torch.save writes, in the forms of SGLang's recorder. tests/engines runs the recorder itself."""

import os
import subprocess
import sys
import zipfile
from collections import OrderedDict
from contextlib import suppress

import pytest
import torch

from moescope_collector.errors import UserError
from moescope_collector.files import Choice, read_file, read_routing

SLOT_MAP = torch.tensor([[0, 1, 2, 0], [2, 1, 0, 1]])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="dump.pt", **options):
        torch.save(content, tmp_path / name, **options)
        return tmp_path / name

    return save


def rank_dump(*slot_counts, **fields):
    records = [
        {"forward_pass_id": 7 + number, "global_physical_count": torch.tensor(counts, dtype=torch.int32)}
        | fields
        for number, counts in enumerate(slot_counts)
    ]
    return {"records": records, "last_physical_to_logical_map": SLOT_MAP}


def rewritten(path, ending, change):
    """The archive, with that member changed."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(changed := path.with_name("changed.pt"), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith(ending) else content)
    return changed


def test_a_stat_dump_reads_without_torch_and_without_the_unused_ring(saved):
    ring = torch.zeros(1000, 2, 3, dtype=torch.int32)
    ring[:2, 1] = torch.tensor([[1, 2, 3], [4, 0, 0]])
    path = saved({"rank": 0, "logical_count": ring, "average_utilization_rate_over_window": None})
    program = (
        "import sys; sys.modules['torch'] = None; from moescope_collector.files import read_routing; "
        "print(read_routing(sys.argv[1]).counts.tolist())"
    )
    output = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True)
    assert output.stdout.strip() == str(ring[:2].double().tolist())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.uint32, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("protocol", [2, 5])
def test_views_of_any_type_read_as_torch_shows_them(saved, dtype, protocol):
    view = torch.arange(120).reshape(4, 5, 6).to(dtype)[1:, ::2, 1:].transpose(1, 2)
    path = saved(OrderedDict(counts=view), pickle_protocol=protocol)
    assert read_routing(path).counts.tolist() == view.tolist()


def test_a_dump_from_a_gpu_reads_too(saved):
    path = rewritten(
        saved({"counts": torch.ones(1, 2)}),
        ".pkl",
        lambda pkl: pkl.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:7"),
    )
    assert read_routing(path).counts.tolist() == [[[1, 1]]]


def test_the_slots_of_one_expert_are_added_and_a_phase_is_kept(saved):
    dump = read_file(saved(rank_dump([[1, 2, 3, 4], [5, 6, 7, 8]], forward_mode=2)))
    assert dump.routing(Choice(phase="decode"), None).history.counts.tolist() == [[[5, 2, 3], [7, 14, 5]]]
    assert "one rank" in dump.notes[0]
    with pytest.raises(UserError, match="no routing with phase 'prefill'"):
        dump.routing(Choice(phase="prefill"), None)


def test_a_folder_adds_its_ranks_but_not_those_that_routed_the_same_tokens(saved, tmp_path):
    first, second = [[1, 0, 0, 0]] * 2, [[0, 2, 0, 0]] * 2
    for rank, passes in enumerate([(first, first), (first, first), (second,)]):
        saved(rank_dump(*passes), f"recorder_{rank}.pt")
    assert read_routing(tmp_path).counts.tolist() == [[[1, 2, 0], [0, 2, 1]], [[1, 0, 0], [0, 0, 1]]]
    saved({"logical_count": torch.ones(1, 2, 3)})
    with pytest.raises(UserError, match=r"dump\.pt is not one rank's"):
        read_routing(tmp_path)


def test_pickled_code_is_never_run(saved, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for is_zip in (True, False):
        path = saved(
            {"logical_count": torch.ones(1, 2), "x": MakesAFolder()}, _use_new_zipfile_serialization=is_zip
        )
        with pytest.raises(UserError, match="never runs"):
            read_routing(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"logical_count": torch.zeros(1000, 2, 3)}, "all zero"),
        ({"logical_count": torch.tensor([[1, -5]])}, "layer 0, expert 1 is negative"),
        ({"logical_count": torch.ones(1).expand(10**5, 10**3, 10**3)}, "100,000,000,000 values"),
        ({"logical_count": [[1, 2], [3]]}, "ragged"),
        ({"model.weight": torch.ones(2, 2)}, "It has 'model.weight'"),
        (rank_dump(), "no routing was recorded"),
        (rank_dump([[1, 2]]), "record 0 has shape [1, 2]"),
        ({"records": []}, "last_physical_to_logical_map is missing"),
    ],
)
def test_a_bad_dump_is_named(saved, content, cause):
    with pytest.raises(UserError) as error:
        read_routing(saved(content))
    assert cause in str(error.value)


def test_a_damaged_dump_gives_no_traceback(saved):
    path = saved(rank_dump([[1, 2, 3, 4], [5, 6, 7, 8]]))
    for kept in (0, 20):
        with pytest.raises(UserError, match="cut short"):
            read_routing(rewritten(path, "data/0", lambda values, kept=kept: values[:kept]))
    with pytest.raises(UserError, match="damaged"):  # it asks for a memo of 16 GB
        read_routing(rewritten(path, ".pkl", lambda _: b"\x80\x02}r\xff\xff\xff\x3f."))
    for at in range(400):
        with suppress(UserError):
            read_routing(
                rewritten(
                    path, ".pkl", lambda pkl, at=at: pkl[:at] + pkl[at : at + 1].swapcase() + pkl[at + 1 :]
                )
            )
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="cut short"):
        read_routing(path)
