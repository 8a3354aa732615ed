fn main() -> anyhow::Result<()> {
    let tester = shunt_toolchain::compile("bpf/tester.bpf.c", "tester.bpf.o")?;
    shunt_toolchain::link(&tester, shunt_nic::OBJECT, "rig.bpf.o")?;
    shunt_toolchain::compile("bpf/standalone.bpf.c", "standalone.bpf.o")?;
    shunt_toolchain::compile("bpf/pacer.bpf.c", "pacer.bpf.o")?;
    shunt_toolchain::compile("bpf/flood.bpf.c", "flood.bpf.o")?;
    shunt_toolchain::generate_abi("bpf/abi.h")
}
