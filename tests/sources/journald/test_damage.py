import errno

from forwarder.sources.journald.source import JournaldConfig, JournaldSource


class DamagedEntry:
    """A journal of one entry, whose fields cannot be read."""

    def __init__(self):
        self.is_read = False

    def next(self):
        was_read, self.is_read = self.is_read, True
        return not was_read

    def cursor(self):
        return "s=1;i=1"

    def time_ns(self):
        return 1

    def fields(self):
        raise OSError(errno.EBADMSG, "Bad message")


def test_the_cursor_passes_a_damaged_last_entry_so_that_it_is_counted_once(source_context):
    JournaldSource(JournaldConfig(), source_context)._read(DamagedEntry())
    assert source_context.load() == {"cursor": "s=1;i=1"}
