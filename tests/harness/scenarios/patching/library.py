import types

LIMIT = 1
WIDE = "original"
OPTIONS = {"kept": 1, "dropped": 2}
CONFIG = types.SimpleNamespace(level=1, inner=types.SimpleNamespace(level=1))


class Service:
    @staticmethod
    def name():
        return "real"

    def answer(self):
        return "real"


def state():
    return LIMIT, OPTIONS, CONFIG.level, Service.name(), Service().answer()
