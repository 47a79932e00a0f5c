"""A fit as one self-contained HTML page."""

from conjugo.report.page import write_report
