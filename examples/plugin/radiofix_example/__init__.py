"""An example of what another package can add to radiofix. `pip install .` in the folder above installs it."""
