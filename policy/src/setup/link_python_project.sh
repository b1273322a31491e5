link_python_project() {
    .venv/bin/python - "$@" <<'PYTHON'
import os, pathlib, re, sys, sysconfig

project_directory, source_directory = map(os.path.abspath, sys.argv[1:])
site = pathlib.Path(sysconfig.get_path("purelib"))
try:
    import tomllib
except ImportError:
    from pip._vendor import tomli as tomllib
path = pathlib.Path(project_directory, "pyproject.toml")
document = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
project = document.get("project") or document.get("tool", {}).get("poetry", {})
name = re.sub(r"\W+", "_", project.get("name", os.path.basename(project_directory))).lower()
files = {site / f"_{name}.pth": source_directory + "\n"}
if "name" in project:
    version = project.get("version", "0")
    info = site / f"{name}-{version}.dist-info"
    info.mkdir(exist_ok=True)
    files[info / "METADATA"] = f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n"
    scripts = {key: value for key, value in project.get("scripts", {}).items() if isinstance(value, str)}
    groups = {"console_scripts": scripts, **project.get("entry-points", project.get("plugins", {}))}
    files[info / "entry_points.txt"] = "".join(
        f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in entries.items())
        for group, entries in groups.items()
    )
    for script, target in scripts.items():
        module, _, function = target.split("[")[0].strip().partition(":")
        script_path = pathlib.Path(sysconfig.get_path("scripts"), script)
        script_path.touch(0o755)
        files[script_path] = (
            f"#!{sys.executable}\nimport sys\nfrom {module} import {function.split('.')[0]}\nsys.exit({function}())\n"
        )
    recorded_paths = [*files, info / "RECORD"]
    files[info / "RECORD"] = "".join(os.path.relpath(file, site) + ",,\n" for file in recorded_paths)
for file, text in files.items():
    file.write_text(text)
PYTHON
}
