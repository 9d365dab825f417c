from click.testing import CliRunner

from radiofix.cli.main import main


def test_a_mistyped_name_gets_a_suggestion(redis_settings, small_site):
    def where(name):
        arguments = ["where", name, "--site", str(small_site)]
        return CliRunner().invoke(main, arguments, env=redis_settings.environment()).stderr

    assert where("PUMB 1").endswith("Did you mean 'pump 1'?\n")
    assert where("trolley").endswith("no usable scan lately.\n")
