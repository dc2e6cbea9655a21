# One GPU if there is one, and otherwise the CPU.
{}
