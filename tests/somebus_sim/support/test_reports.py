import warnings

import pandas as pd

from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page


def test_any_name_leaves_the_page_and_its_picture_intact(open_page, tmp_path):
    name = "模拟 कार्य \x01\x1b[2J --> $x^$ \u202e\ud800 <b>"
    page = Page(name, {"name": name})
    with warnings.catch_warnings(action="error"):
        page.open_with("It runs.", figures.panels([name])[0], name)
    page.table(pd.DataFrame({"name": pd.Series([name], dtype=object)}), "Names")
    (tmp_path / "report.html").write_text(page.render(), encoding="utf-8")
    report, shown = open_page(tmp_path / "report.html"), r"模拟 कार्य \x01\x1b[2J --> $x^$ \u202e"
    assert shown in report.text and "b" not in report.tags
    assert shown in "".join(report.pictures[0].itertext())
