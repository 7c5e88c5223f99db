import cProfile
from dataclasses import dataclass

import pytest

from convtwin.lessons.blocks import Figure, Measure, Table
from convtwin.lessons.catalogue import LESSONS
from convtwin.reports.model import Report


@dataclass
class Taught:
    blocks: list

    def of(self, kind):
        return [block for block in self.blocks if isinstance(block, kind)]

    def measures(self, label):
        return [measure.value for measure in self.of(Measure) if label in measure.label]

    def panels(self, title):
        every = (panel for figure in self.of(Figure) for panel in figure.panels)
        return [panel.values for panel in every if panel.title == title]

    def rows(self, heading):
        (table,) = (table for table in self.of(Table) if heading in table.header)
        return table.rows

    @property
    def causes(self):
        return [[str(finding.cause) for finding in report.findings] for report in self.of(Report)]


@pytest.fixture(scope="session")
def course():
    """Every lesson, run once, and the code of every function that was called meanwhile."""
    for lesson in LESSONS:
        lesson.load()  # imported first: tracing would slow that down
    with cProfile.Profile(builtins=False, subcalls=False) as profile:
        taught = {lesson.name: Taught(list(lesson.run())) for lesson in LESSONS}
    return taught, {entry.code for entry in profile.getstats()}


@pytest.fixture
def taught(course):
    return course[0]
