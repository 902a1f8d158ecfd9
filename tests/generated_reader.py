"""A scripted reader of the readers' page, in Chromium."""

import json

from playwright.sync_api import expect

from ldct_bench import Results
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.analysis import unblinded
from ldct_bench.reader_study.ratings import merged_ratings, store_ratings

GRADES = {"(reference)": 5, "redcnn": 4, "gaussian": 2, "input": 1}
CHECKED = "[...document.querySelectorAll('#form :checked')].map(radio => Number(radio.value))"
PATIENCE_MS = 30_000


class Reader:
    def __init__(self, context, run, name=None, file="index.html"):
        self.page, self.run = context.new_page(), run
        self.page.goto((run / "readers" / file).as_uri())
        if name:
            self.start(name)

    def start(self, name):
        assert self.page.input_value("#reader") == ""
        self.page.fill("#reader", name)
        self.page.keyboard.press("Enter")
        if self.page.is_visible("#dialog"):  # is that you?
            self.page.keyboard.press("Enter")

    @property
    def code(self):
        """The code of the image on the screen, once there is one."""
        return self.page.get_attribute("main[data-code]", "data-code")

    @property
    def image(self):
        return json.loads((self.run / "readers.json").read_bytes())["images"][self.code]

    @property
    def checked(self):
        assert self.code
        return self.page.evaluate(CHECKED)

    def press(self, *keys):
        """Press keys, and wait for the image after each that may turn to another."""
        for previous, key in zip(("Enter", *keys), keys, strict=False):
            if previous in ("Enter", "n", "p", "u"):
                assert self.code
            self.page.keyboard.press(str(key))

    def choose(self, criterion, grade):
        assert self.code
        self.page.check(f"[name={criterion}][value='{grade}']")

    def rate(self, count, grades=GRADES, criteria=4):
        for _ in range(count):
            self.press(*[grades[self.image["method"]]] * criteria, "u")

    def says(self, text, where="#place"):
        expect(self.page.locator(where)).to_contain_text(text, timeout=PATIENCE_MS)

    def saved(self, folder):
        folder.mkdir(exist_ok=True)
        with self.page.expect_download() as download:
            self.press("s")
            if (anyway := self.page.get_by_role("button", name="Save anyway")).is_visible():
                anyway.press("Enter")
        download.value.save_as(path := folder / download.value.suggested_filename)
        self.page.keyboard.press("Escape")
        return path


def imported(run, *files, on_conflict="refuse"):
    """Import files as `report --ratings` does, and return a row for each rating, with its method."""
    results = Results(run)
    store_ratings(results.folder, merged_ratings(results.folder, files, on_conflict).ratings)
    return unblinded(Summary(results)).rows


def means(rows, criterion):
    return rows[rows["criterion"] == criterion].groupby("method")["grade"].mean().to_dict()
