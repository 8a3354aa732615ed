fn main() -> anyhow::Result<()> {
    shunt_toolchain::generate_abi("bpf/abi.h")
}
