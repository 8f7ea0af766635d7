
Run the tests with the run_tests tool before you finish. Never delete, skip or weaken a test
to make it pass. Nobody is there to answer questions, and your work is committed for you.
End with a few lines on what you changed and why.
