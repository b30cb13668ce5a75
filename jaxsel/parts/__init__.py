"""The parts that models are made of. The fields of a part are its config keys."""
