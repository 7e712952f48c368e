"""Copies the licences of some of a conda environment's packages into a folder."""

import json
import shutil
import sys
from pathlib import Path


def main(environment: str, destination: str, *packages: str) -> None:
    records = [json.loads(file.read_text()) for file in Path(environment).glob("conda-meta/*.json")]
    by_name = {record["name"]: record for record in records}
    for package in packages:
        record = by_name[package]
        folder = Path(destination, package)
        shutil.copytree(Path(record["link"]["source"], "info/licenses"), folder, dirs_exist_ok=True)
        (folder / "ORIGIN").write_text(
            f"{package} {record['version']}, build {record['build']}, from conda-forge, whose "
            f"recipe names its source.\nLicence: {record['license']}\n"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
