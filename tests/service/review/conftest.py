import pytest

from tests.service.review.client import ReviewClient
from tests.support.services import ServiceProcess


@pytest.fixture(scope="package")
def reviews(tmp_path_factory):
    with ServiceProcess("review", tmp_path_factory.mktemp("review")) as service:
        yield ReviewClient(service)


@pytest.fixture(scope="package")
def postgres_reviews(postgres, tmp_path_factory):
    with ServiceProcess(
        "review", tmp_path_factory.mktemp("review"), database=postgres.new_database()
    ) as service:
        yield ReviewClient(service)


@pytest.fixture(params=["reviews", "postgres_reviews"])
def either_reviews(request):
    return request.getfixturevalue(request.param)
