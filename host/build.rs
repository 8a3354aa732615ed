use shunt_toolchain::{compile, generate_abi, link, out_dir};

fn main() -> anyhow::Result<()> {
    let firmware = out_dir()?.join("firmware.bpf.o");
    std::fs::write(&firmware, shunt_nic::OBJECT)?;
    link(&[compile("bpf/xdp.bpf.c", "xdp.bpf.o")?, firmware], "pipeline.bpf.o")?;
    compile("bpf/survey.bpf.c", "survey.bpf.o")?;
    generate_abi("bpf/abi.h")
}
