"""Studies: arms of training compared over several seeds. The papers' two are the TOML files here."""
