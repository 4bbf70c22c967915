"""Totals and means are left out, and readings that resemble them are not."""

import itertools

import numpy as np
import pytest

STATISTICS = {
    "sum": lambda block: block.sum(axis=0),
    "mean": lambda block: block.mean(axis=0),
    "sd": lambda block: block.std(axis=0, ddof=1),
    "count": lambda block: [len(block)] * block.shape[1],
    "min": lambda block: block.min(axis=0),
    "max": lambda block: block.max(axis=0),
    "median": lambda block: np.median(block, axis=0),
    "cv": lambda block: 100 * block.std(axis=0) / block.mean(axis=0),
}
LABELS = {
    "numbered": lambda i: f"S{i}",
    "groups": lambda i: ["north", "south", "east"][i % 3],
    "names": lambda i: "".join("bcdfghjklm"[int(digit)] + "a" for digit in f"{i:03}"),
    "blank": lambda i: "",
}


def readings(count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 9, (count, 2))
    return np.column_stack([X, X.prod(axis=1) + rng.normal(0, 0.1, count)])


def line(label, values, digits=2):
    return ",".join([label, *(f"{value:.{digits}f}" for value in values)]) + "\n"


def table(block, labels, first=0):
    return "".join(line(LABELS[labels](first + i), row) for i, row in enumerate(block))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "foot",
    [
        {"Mean": "mean", "SD": "sd"},
        {"Total (all)": "sum"},
        {"Gesamt": "sum"},
        {"N": "count"},
        {"Keskiarvo": "mean"},
        {"Yhteensä": "sum"},
        {"Lukumäärä": "count", "Pienin": "min", "Suurin": "max", "Hajonta": "sd"},
        {"Min": "min", "Median": "median", "Max": "max"},
    ],
    ids="+".join,
)
def test_summaries_at_the_foot(read, labels, foot):
    block = readings(12).round(2)
    rows = "".join(line(label, STATISTICS[name](block)) for label, name in foot.items())
    data = read("id,a,b,y\n" + table(block, labels) + rows)
    assert len(data.y) == 12
    assert any(note.startswith("Dropped line") and "14" in note for note in data.notes)


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("label", ["Subtotal", "Välisumma {}", "{} Total"])
def test_a_subtotal_after_each_block(read, labels, label):
    whole, text = readings(30), "id,a,b,y\n"
    for i, block in enumerate(np.split(whole, [4, 15, 17])):
        text += table(block, labels, 20 * i) + line(label.format("ABCD"[i] * 2), block.sum(axis=0))
    assert len(read(text + line("Kaikki", whole.sum(axis=0))).y) == 30


def test_other_layouts(read):
    block = readings(12)
    mean, sd, total, cv = (STATISTICS[name](block) for name in ("mean", "sd", "sum", "cv"))
    body, bare = table(block, "numbered"), table(block, "blank")
    for text in (
        line("Kaikki", total) + body,
        body + line("", mean),
        body + line("Mean", mean, 1) + line("VK", cv),
        body + line("Alle", [total[0], mean[1], total[2]]),
        body + "Mean ± SD,5.1 ± 2,4.0 ± 2,20.3 ± 9\n",
        body + line("Spanne", np.ptp(block, axis=0)) + line("Mean", mean),
        body + line("Mean", mean) + line("Mode", block[3] + 0.5) + line("SD", sd),
        bare + line("", total),
        bare + line("", mean) + line("", sd),
        bare + "\n" + line("", mean),
        bare + line(",Total 2024", total[1:]),
    ):
        assert len(read("id,a,b,y\n" + text).y) == 12, text


def test_a_reading_below_a_summary_is_kept(read):
    block = readings(12)
    rows = table(block, "numbered") + line("Mean", block.mean(axis=0)) + line("Blank", [0, 0, 0.1])
    assert read("id,a,b,y\n" + rows).y[11:].tolist() == [round(block[11, 2], 2), 0.1]


def test_a_summary_of_a_long_table(read):
    block = readings(5000)
    assert (
        len(read("id,a,b,y\n" + table(block, "names") + line("Keski", block.mean(axis=0), 4)).y)
        == 5000
    )


@pytest.mark.parametrize(
    "rows",
    [
        "min,1,2 max,2,3 min,3,4 max,4,5",
        "idle,1,2 low,2,5 high,3,7 max,4,9",
        "Shell,3,8 BP,2,5 Eni,1,4 Total,2.5,6.5",
        "S1,1,0.11 S2,2,0.2 S3,3,0.31 S4,4,0.4 S5,5,0.5 S6,6,0.61 Total_protein,20,1.9",
        "S1,1,0.11 S2,2,0.2 S3,3,0.31 S4,4,0.4 S5,5,0.5 S6,6,0.61 Total,20,1.9",
        "C,6,12.01 O,8,16 H,1,1.008 N,7,14.01",
        "ND,7,12 MN,57,200 IA,32,140 SD,9,15",
        "r1,1,1 r2,3,1 r3,1,5 r4,3,5 r5,2,3",  # the centre of a design
        "a,1,2 b,2,4 c,3,6 d,6,12",
        "A,1,2 A,2,4 A,3,6 Beta,2,4 Beta,5,9",
        ",0,0 ,10,25 ,20,50 ,30,75 ,40,100 ,100,250",
        ",1,3 ,1,3 ,2,6 ,4,12 ,8,24 ,16,48 ,32,96",
        ",1,3.1 ,2,5.2 ,4,9.1 ,5,11 ,6,13.3 ,3.6,8.3",
    ],
)
def test_readings_that_resemble_summaries(read, rows):
    assert len(read("id,x,y\n" + rows.replace(" ", "\n").replace("_", " ")).y) == len(rows.split())


def test_the_centre_of_a_design_is_kept(read):
    corners = itertools.product([150, 200], [10, 90], [1000, 3000])
    rows = [f"r{i},{a},{b},{c},{a * b + c}" for i, (a, b, c) in enumerate(corners)]
    assert len(read("\n".join(["id,a,b,c,y", *rows, "centre,175,50,2000,10300"])).y) == 9


def test_a_label_of_two_words_between_spaces(read):
    assert len(read("id x y\na 1 3\nb 2 5\nc 3 8\nTotal (all) 6 16\n").y) == 3


@pytest.mark.parametrize("row", ["{},{},{}", "{1},{2},{0}"])
def test_a_remark_makes_no_summary_of_small_whole_numbers(read, row):
    for marked in range(10):
        rows = (row.format("leak" * (i == marked), i + 1, 2 * i + 3) for i in range(10))
        assert len(read("\n".join([row.format("note", "x", "y"), *rows])).y) == 10


@pytest.mark.parametrize("labels", LABELS)
def test_random_readings_are_kept(read, labels):
    for seed in range(30):
        block = readings(4 + seed, seed).round(seed % 3)
        assert len(read("id,a,b,y\n" + table(block, labels)).y) == len(block)
