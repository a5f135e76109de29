import pytest

from support.forks import launcher

PRELOAD = """
from toolhost.tools.code import dependencies, grammars, languages, overview, query, rewrite, symbols
for language in languages.LANGUAGES.values():
    grammars.load_facts_query(language)
"""


@pytest.fixture(scope="session")
def with_grammars():
    with launcher(PRELOAD) as adopt:
        yield adopt


@pytest.fixture
def project(project, with_grammars):
    return with_grammars(project)
