import pytest

from conjugo.cli import main


@pytest.fixture
def invoke(capsys):
    """Run the command line, check its exit status, and give what it printed."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run
