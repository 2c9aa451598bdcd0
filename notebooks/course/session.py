"""Be kind to a student who runs cells again, or out of order."""

from IPython import get_ipython


def keep_operators(new_class):
    """Give a class that is defined again the methods that later cells had added to the old one."""
    old_class = new_class.__init__.__globals__.get(new_class.__name__)
    if isinstance(old_class, type) and old_class.__module__ == new_class.__module__:
        for name in vars(old_class).keys() - vars(new_class).keys():
            setattr(new_class, name, vars(old_class)[name])
    return new_class


def show_without_internals(shell, kind, error, traceback, tb_offset=None):
    """Show an error with the student's own lines, and none of minigrad's or the course's."""
    kept, entry = traceback, traceback.tb_next
    while entry:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("minigrad", "course"):
            kept.tb_next, kept = entry, entry
        entry = entry.tb_next
    kept.tb_next = None
    shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)


if shell := get_ipython():
    shell.set_custom_exc((Exception,), show_without_internals)
