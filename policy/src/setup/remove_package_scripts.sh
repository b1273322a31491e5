remove_package_scripts() {
    find . -name node_modules -prune -o -name package.json -type f -exec node -e '
        for (const path of process.argv.slice(1)) {
            try {
                const { scripts, ...rest } = JSON.parse(fs.readFileSync(path, "utf8").trim());
                fs.writeFileSync(path, JSON.stringify(rest, null, 2));
            } catch (error) {
                console.error(`${path}: ${error.message}`);
            }
        }' {} +
}
