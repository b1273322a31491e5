install_toolchain() {
    prefix=$1
    shift
    for program in curl tar bzip2 sha256sum; do
        command -v $program >/dev/null || { echo "[toolchain] needs $program in the image" >&2; exit 1; }
    done
    cd /tmp
    curl -fsSL --retry 3 -o micromamba.tar.bz2 "$CONDA_CHANNELS/linux-64/micromamba-2.9.0-0.tar.bz2"
    echo '8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd  micromamba.tar.bz2' | sha256sum -c
    tar -xjf micromamba.tar.bz2 bin/micromamba
    bin/micromamba create --yes --quiet --no-rc --no-pyc --root-prefix /tmp/mamba --prefix "$prefix" \
        --ssl-verify "$SSL_CERT_FILE" --override-channels --channel "$CONDA_CHANNELS" "$@"
    rm -rf "$prefix/conda-meta" "$prefix/share/doc" "$prefix/share/man" "$prefix/share/gdb"
}
