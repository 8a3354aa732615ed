fn main() -> anyhow::Result<()> {
    shunt_toolchain::compile("bpf/sweep.bpf.c", "sweep.bpf.o")?;
    shunt_toolchain::generate_abi("bpf/abi.h")
}
