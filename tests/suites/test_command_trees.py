"""A command that builds does not test another target's build."""

CHECK = """
    mkdir -p out && echo $GPUMATRIX_HARDWARE >> out/arch
    test "$(sort -u out/arch)" = $GPUMATRIX_HARDWARE || exit 1
    echo '<testsuite><testcase classname="k" name="built"/></testsuite>' > "$GPUMATRIX_JUNIT"
"""


def test_each_target_of_a_command_has_its_own_tree(joined):
    matrix = "version: 1\nsuites: {native: {command: sh check.sh}}"
    ran = joined.write({"hardware_matrix.yaml": matrix, "check.sh": CHECK}).run(
        "--hardware=L4,B200"
    )
    assert (ran.code, len(ran.results)) == (0, 2), ran
