import pytest

from harness import RECIPES


@pytest.mark.parametrize(
    "recipe", ["python/guard.py", "node/guard.js", "go/guard.go", "shell/guard.sh"]
)
def test_the_docs_show_each_recipe_as_it_is_tested(recipe: str) -> None:
    docs = (RECIPES.parent.parent / "docs/recipes.md").read_text()
    assert f"\n{(RECIPES / recipe).read_text()}```\n" in docs, f"paste {recipe} into the docs"
