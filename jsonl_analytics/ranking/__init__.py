"""Many runs against one baseline, in any format that can compare two."""
