import gc
import weakref

from qhybrid.program.caching import cache_weakly


class Owner:
    pass


def test_result_is_computed_once_per_owner_and_arguments():
    calls = []

    @cache_weakly
    def record_call(owner, argument):
        calls.append((owner, argument))

    first, second = Owner(), Owner()
    for _ in range(2):
        for owner, argument in (first, 1), (first, 2), (second, 1):
            record_call(owner, argument)
    assert calls == [(first, 1), (first, 2), (second, 1)]


def test_result_is_released_with_its_owner():
    @cache_weakly
    def create_result(owner):
        return Owner()

    owner = Owner()
    result_reference = weakref.ref(create_result(owner))
    assert result_reference() is create_result(owner)
    del owner
    gc.collect()
    assert result_reference() is None
