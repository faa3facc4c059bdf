"""A classifier's HTML report, and the statistics behind it."""

import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.stats import binomtest

import jetsc
from jetsc.reporting import channels
from jetsc.reporting.findings import Proportion
from jetsc.series.arrays import as_batch
from jetsc.series.scores import Scored
from jetsc.training import Shape
from tests.command_line import jetsc_command


class Page(HTMLParser):
    """A report's text, its tags, and the rows of text under each id."""

    def __init__(self, path):
        super().__init__()
        self.source, self.text, self.tags, self.tables = path.read_text("utf-8"), "", set(), {}
        self._rows, self._cell = [], None
        self.feed(self.source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if name := dict(attributes).get("id"):
            self._rows = self.tables[name] = []
        if tag == "tr":
            self._rows.append([])
        if tag in ("td", "th"):
            self._cell = ""

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._rows[-1].append(self._cell)
            self._cell = None

    def handle_data(self, data):
        self.text += data
        if self._cell is not None:
            self._cell += data


@pytest.fixture
def report(tmp_path):
    def write(clf, x, y, rule=None, **options):
        jetsc.write_report(clf, x, y, tmp_path / "report.html", rule, **options)
        return Page(tmp_path / "report.html")

    return write


def test_every_models_report_agrees_with_its_decisions(name, fitted, ragged_toy, report):
    clf, test = fitted(name, ragged=True), ragged_toy[1]
    page, decided = report(clf, test.x, test.y), clf.decide(test.x)
    assert f"right answer for {(decided.label == test.y).sum()} of 30 series" in page.text
    for label, counts, row in zip(
        clf.classes, page.tables["confusion"][1:], page.tables["classes"][1:], strict=True
    ):
        in_class = test.y == label
        assert counts[1:] == [str((decided.label[in_class] == one).sum()) for one in clf.classes]
        assert row[:3] == [label, "10", f"{(decided.label[in_class] == label).mean():.0%}"]
        assert row[5] == str(np.sort(decided.time[in_class])[4])
    assert sum(int(row[2]) for row in page.tables["calibration"][1:]) == 30
    assert [row[0] for row in page.tables["channels"][1:]] == ["channel 0", "channel 1"]
    assert "nan" not in page.source


def test_users_text_stays_text_and_nothing_is_loaded(fitted, ragged_toy, report):
    clf, test = fitted("sinn", ragged=True), ragged_toy[1]
    labels = np.array(["</td><script>a", '"><iframe src=b>', "{{ 7 * 7 }} & 故障"])
    y = labels[np.searchsorted(clf.classes, test.y)]
    clf = replace(clf, classes=labels, channel_names=("<u>flow", "<u>heat"))
    x = test.x.copy()
    x[0, 1] *= 1000
    page = report(clf, x, y, jetsc.Alarm(labels[0]), title="</title><embed>")
    assert not page.tags & {"script", "iframe", "u", "embed", "link", "a"}
    assert not re.search(r"https?:|url\(|@import", page.source)
    for text in [*labels, "<u>flow", "<u>heat is far outside", "</title><embed>"]:
        assert text in page.text


def test_an_alarm_and_a_cost_are_told_in_their_own_terms(fitted, toy, report):
    clf, test = fitted("sinn"), toy[1]
    page = report(clf, test.x, test.y, jetsc.Alarm("wave", 0.3))
    raised = clf.decide(test.x, jetsc.Alarm("wave", 0.3)).label == "wave"
    assert f"caught {raised[test.y == 'wave'].sum()} of the 10 wave series" in page.text
    assert f"went off for {raised[test.y != 'wave'].sum()} of the 20 others" in page.text
    loosest = jetsc.evaluate(clf, test.x, test.y, jetsc.Alarm("wave", 0.2)).alarm
    assert page.tables["budgets"][-1][::3] == ["20%", f"{loosest.time:.0f}"]

    page = report(clf, test.x, test.y, jetsc.MinCost(0.8))
    cost = jetsc.evaluate(clf, test.x, test.y, jetsc.MinCost(0.8)).cost(0.8)
    assert f"cost {cost:.3g} a series" in page.text
    assert "only one channel" in page.text
    assert "budgets" not in page.tables


def test_a_poor_or_unfair_test_is_warned_of(fitted, toy, report):
    clf, (train, test) = fitted("sinn"), toy
    assert "Take care" not in report(clf, test.x, test.y).text
    assert "45 series are in the training set" in report(clf, train.x, train.y).text
    text = report(clf, test.x, np.roll(test.y, 1)).text
    for warning in ("better than guessing", "worse than training", "surer than it should"):
        assert warning in text


@pytest.mark.parametrize("rule", [None, jetsc.Alarm("fall")], ids=["default", "alarm"])
def test_one_class_an_unknown_label_and_an_empty_series(rule, fitted, ragged_toy, report):
    clf = fitted("sinn", ragged=True)
    x = ragged_toy[1].x[[0, 3, 6]]
    x[1] = np.nan
    page = report(
        replace(clf, held_out=clf.held_out.take(np.arange(0))), x, ["rise", "rise", "?"], rule
    )
    assert "1 series have labels that the model lacks" in page.text
    assert "do not test 2 of the model's 3 classes" in page.text
    assert "at least two classes" in page.text
    assert "nan" not in page.source


def test_many_classes_get_a_picture_and_the_commonest_mistakes(small, report):
    rng, y = np.random.default_rng(0), np.tile(np.arange(25), 3)
    x, new = rng.normal(size=(25, 40))[y][None] + rng.normal(size=(2, 75, 40))
    clf, rule = jetsc.fit(small["rocket"], x, y), jetsc.FixedTime(6)
    page, confusion = report(clf, new, y, rule), jetsc.evaluate(clf, new, y, rule).confusion
    picture = imread(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page.source)[1])))
    np.testing.assert_array_equal(picture.min(axis=-1) < 1, confusion > 0)
    truth, answer, count = page.tables["mix-ups"][1]
    worst = (confusion - np.diag(confusion.diagonal())).max()
    assert count == f"{confusion[int(truth), int(answer)]} of 3" == f"{worst} of 3"
    assert {row[0] for row in page.tables["classes"]} == {"Class", *map(str, range(25))}


def test_only_a_report_is_ever_replaced(fitted, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clf, test = fitted("sinn"), toy[1]
    clf.save("pumps")
    np.savez("test.npz", x=test.x, y=test.y)
    for title in ("First", "Second"):
        ran = jetsc_command("report", "pumps", "test.npz", "--title", title)
        assert (ran.status, ran.out, ran.err) == (0, "", "Wrote pumps-report.html\n")
        assert f"<h1>{title}</h1>" in (tmp_path / "pumps-report.html").read_text()
    (tmp_path / "index.html").write_text("<!DOCTYPE html><p>My jetsc report")
    for other in ("index.html", "pumps"):
        with pytest.raises(FileExistsError, match="not a jetsc report"):
            jetsc.write_report(clf, test.x, test.y, other)
    assert (tmp_path / "index.html").read_text() == "<!DOCTYPE html><p>My jetsc report"


@pytest.mark.parametrize("hits", [0, 7, 40])
def test_intervals_are_clopper_and_pearsons_and_widen_with_groups(hits):
    flags = np.arange(40) < hits
    alone, grouped = Proportion.of(flags, np.arange(40)), Proportion.of(flags, np.arange(40) // 10)
    assert alone[2:] == pytest.approx(tuple(binomtest(hits, 40).proportion_ci(0.9)), abs=1e-6)
    assert grouped.high - grouped.low > 1.5 * (alone.high - alone.low)


def test_a_channels_loss_equals_swapping_it_one_series_at_a_time(fitted, ragged_toy):
    clf, test = fitted("sinn", ragged=True), ragged_toy[1]
    x, y = test.x[:8], test.y[:8]
    result = jetsc.evaluate(clf, x, y, jetsc.FixedTime(30))
    effects, used = channels.channel_effects(clf, as_batch(x), result)
    rows, losses = channels._balanced_sample(result, 8), {label: [] for label in y}
    for row, donor in zip(rows, np.roll(rows, 1), strict=True):
        time, donated = result.decision_times[row], x[donor, 0, : result.lengths[donor]]
        prefix = x[row, :, :time]
        swapped = np.stack([np.resize(np.concatenate([donated, donated[::-1]]), time), prefix[1]])
        before, after = clf.predict_proba([prefix, swapped])[:, result.true_codes[row]]
        losses[y[row]].append(before - after)
    assert (used, effects[0].channels, effects[0].is_clear) == (8, range(1), True)
    assert effects[0].loss == pytest.approx(np.mean([*map(np.mean, losses.values())]), abs=1e-4)


class TwoOfMany:
    """Stands in for a classifier that reads two of its channels, and counts its work."""

    shape, horizon, scored = Shape(1000, 4, 2), 4, 0

    def score_chunks(self, batch):
        self.scored += len(batch)
        second = 1 / (1 + np.exp(-batch[:, 617] - batch[:, 5] / 2))
        yield Scored(slice(None), np.stack([1 - second, second], axis=-1), None, None, None)


def test_two_channels_of_a_thousand_are_found_in_bounded_work_with_a_rare_class(fitted, toy):
    codes, clf = (np.arange(600) < 20).astype(int), TwoOfMany()
    batch = np.random.default_rng(0).normal(size=(600, 1000, 4))
    batch[:, [5, 617]] += 4 * codes[:, None, None] - 2
    result = jetsc.evaluate(fitted("sinn"), toy[1].x, toy[1].y)
    result = replace(
        result, true_codes=codes, decision_times=np.full(600, 3), lengths=np.full(600, 4)
    )
    effects, used = channels.channel_effects(clf, batch, result)
    assert [effect.channels for effect in effects if effect.loss] == [range(617, 618), range(5, 6)]
    assert sorted(channel for effect in effects for channel in effect.channels) == [*range(1000)]
    assert clf.scored <= 129 * used <= 129 * 200
    assert codes[channels._balanced_sample(result, used)].sum() == 20
