fn main() -> anyhow::Result<()> {
    shunt_toolchain::compile("bpf/firmware.bpf.c", "firmware.bpf.o")?;
    shunt_toolchain::generate_abi("bpf/abi.h")
}
