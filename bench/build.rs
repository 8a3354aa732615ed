fn main() -> anyhow::Result<()> {
    shunt_toolchain::compile("bpf/tester.bpf.c", "tester.bpf.o")?;
    shunt_toolchain::generate_abi("bpf/abi.h")
}
