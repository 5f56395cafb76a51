"""Models, oracles and judges that the tests share. None of it uses the code under test."""
