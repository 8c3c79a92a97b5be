calendars:
  holidays: [2026-12-31, 2027-05-31, 2027-12-31]   # or an .ics file

jobs:
  hr.payroll:
    schedule: "0 9 LW * *"   # the month's last weekday,
    except: holidays
    shift: earlier           # or the business day before it
    timezone: Europe/Berlin
    deadline: 2h
    run: ./payroll.sh pay
    check_done: ./payroll.sh check
