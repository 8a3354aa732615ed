fn main() -> anyhow::Result<()> {
    for app in ["accounting", "dns", "half_open"] {
        shunt_toolchain::compile(&format!("apps/{app}.bpf.c"), &format!("{app}.bpf.o"))?;
    }
    shunt_toolchain::generate_abi("bpf/abi.h")
}
