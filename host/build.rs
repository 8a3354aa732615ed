use shunt_toolchain::{compile, generate_abi, link};

fn main() -> anyhow::Result<()> {
    link(&compile("bpf/xdp.bpf.c", "xdp.bpf.o")?, shunt_nic::OBJECT, "pipeline.bpf.o")?;
    compile("bpf/tc.bpf.c", "tc.bpf.o")?;
    compile("bpf/xdp/context.bpf.c", "xdp_context.bpf.o")?;
    compile("bpf/tc/context.bpf.c", "tc_context.bpf.o")?;
    compile("bpf/server.bpf.c", "server.bpf.o")?;
    compile("bpf/survey.bpf.c", "survey.bpf.o")?;
    generate_abi("bpf/abi.h")
}
