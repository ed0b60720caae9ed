from examples import pyg_script


def test_a_pyg_script_trains_with_only_its_import_changed():
    assert pyg_script.main() > 0.7
