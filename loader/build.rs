fn main() -> anyhow::Result<()> {
    shunt_toolchain::generate_abi("../toolchain/include/knob.h")
}
