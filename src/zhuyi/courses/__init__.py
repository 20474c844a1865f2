"""What each task learns from: its files as examples, and its examples as tokens. None of it needs torch."""

from typing import Any

from zhuyi.config.errors import unknown
from zhuyi.courses.answers import Answers
from zhuyi.courses.course import Course
from zhuyi.courses.dialogues import Dialogues
from zhuyi.courses.labels import Labels
from zhuyi.courses.media import Captions, Transcripts
from zhuyi.courses.pairs import Summaries, Translations
from zhuyi.courses.tags import Tags
from zhuyi.courses.text import MaskedText, RunningText

COURSES: dict[str, Course] = {
    course.task: course
    for course in (Translations(), Summaries(), Dialogues(), RunningText(), MaskedText(), Labels(), Tags(), Answers())
}
COURSES |= {course.task: course for course in (Captions(), Transcripts())}


def course_for(task: Any) -> Course:
    if not isinstance(task, str) or task not in COURSES:
        raise unknown("task", task, COURSES)
    return COURSES[task]
