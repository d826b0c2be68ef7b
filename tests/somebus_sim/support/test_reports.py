import warnings

import pandas as pd

from somebus_sim.support.errors import recording_warnings
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page


@recording_warnings()
def test_any_name_leaves_the_page_and_its_picture_intact(open_page, tmp_path):
    name = "模拟 कार्य \x01\x1b[2J --> $x^$ \u202e\ud800 <b>"
    page = Page(name, {"name": name})
    with warnings.catch_warnings(action="error"):
        page.figure(figures.panels([name])[0], name)
    page.summarize(question="Does it?", finding="It runs.", caveat="None.", trust="Fully.")
    page.table(pd.DataFrame({"name": pd.Series([name], dtype=object)}), "Names")
    (tmp_path / "report.html").write_text(page.render(), encoding="utf-8")
    report, shown = open_page(tmp_path / "report.html"), r"模拟 कार्य \x01\x1b[2J --> $x^$ \u202e"
    assert shown in report.text and "b" not in report.tags
    assert shown in report.texts("panel-title")[0]
