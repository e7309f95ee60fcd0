"""The CI build and its trust rules, and what asks for it: Jenkins, and the bot on a forge."""
