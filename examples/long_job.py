"""A healthy agent that works for five minutes, to practise on: `halfhalt pause`, `resume` and `cancel` it."""

import time

import halfhalt


def check_invoice(number):
    time.sleep(1)
    return f"Invoice {number} is for {number * 37 % 900} euros, and is paid."


halfhalt.connect()
try:
    with halfhalt.execution("auditor", prompt="Check this year's invoices.") as run:
        for number in range(1, 301):
            with run.step(model="gpt-5") as step:
                step.record(f"Next is invoice {number}.", input_tokens=1200, output_tokens=30)
            print(run.call("check_invoice", check_invoice, {"number": number}), flush=True)
except halfhalt.ExecutionCancelled as cancelled:
    print(cancelled)
